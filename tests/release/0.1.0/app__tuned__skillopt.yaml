target:
  model: openai:small
  base_url: http://localhost:11434/v1
  temperature: 0.5
  extra_body: {top_k: 1}
revision: second
max_reply_tokens: 50
trials: 2
