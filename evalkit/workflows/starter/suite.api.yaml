# Run with `evalkit run`. Set OPENAI_API_KEY, and OPENAI_BASE_URL for another provider, here in .env or in the environment.
name: support-bot
task: A cookware shop's support bot. It answers from the policy text and declines anything else.
cases: cases.csv
models:  # A reasoning model's hidden thinking counts against max_tokens. You pay only for the tokens used.
  bot: {model: gpt-6-luna, max_tokens: 8000, timeout: 300}
  grader: {model: gpt-6.2-sol, max_tokens: 8000, timeout: 300}
variants:  # The first is the baseline, which the gate never checks.
  # For pull requests, remove v2 and start with this:  main: {same_as: v1, ref: origin/main}
  v1: {model: bot, system_file: prompts/v1.md}
  v2: {model: bot, system_file: prompts/v2.md}
scorers:  # The first is the headline.
  quality: {type: judge, model: grader, pass_at: 7}
  follows: {type: instructions, model: grader}  # Each instruction of the prompt is a test.
  no_recipes: {type: regex, pattern: "(?i)tablespoon|teaspoon|preheat", negate: true, when: {category: off_topic}}
run: {budget_usd: 2}
gate: true  # Exit 1 on a significant regression or a confirmed break. For more: {scorer: quality, min_mean: 7}
