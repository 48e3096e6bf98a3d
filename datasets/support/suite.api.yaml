# Needs OPENAI_API_KEY, in the environment or in .env.
name: support-api
task: A cookware shop's support bot. It answers from the policy text and declines anything else.
cases: cases.csv
models:
  bot: {model: gpt-6-luna, max_tokens: 1000}
  grader: {model: gpt-6.2-sol, max_tokens: 2000}
variants:
  strict: {model: bot, system_file: prompts/strict.md, user_file: prompts/user.md}
  friendly: {model: bot, system_file: prompts/friendly.md, user_file: prompts/user.md}
scorers:
  quality: {type: judge, model: grader}
  facts: {type: grounded, model: grader}
  no_cooking:
    type: regex
    pattern: (?i)\b(tablespoons?|teaspoons?|cups?|ingredients|preheat|simmer|minutes|flour)\b
    negate: true
    when: {category: off_topic}
run: {budget_usd: 2}
