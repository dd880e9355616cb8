# The graders hold a house style that the skill leaves out, and that no model would guess.
# This target needs ANTHROPIC_API_KEY. Name another with --skillopt-target.
target: anthropic:claude-haiku-5-5
max_reply_tokens: 200
max_calls: 300
