"""The SkillOpt loop. It knows neither pytest nor any model service."""
