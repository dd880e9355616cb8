"""From a finished training to a shipped skill: `skillopt audit` and `skillopt adopt`."""
