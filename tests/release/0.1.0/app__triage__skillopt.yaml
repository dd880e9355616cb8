target: anthropic:claude-haiku-5-5
optimizer: anthropic:claude-opus-5-5
deterministic: true
split: "1:1:1"
