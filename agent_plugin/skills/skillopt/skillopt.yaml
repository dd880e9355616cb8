# Each case asks what the agent would do, so the suite starts no training of its own.
# The trigger set needs an agent. For a chat target, add: --set 'exclude=trigger-*'
max_calls: 200
