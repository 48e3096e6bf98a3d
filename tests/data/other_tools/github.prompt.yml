model: openai/gpt-4o
testData:
- input: How long do I have?
  expected: 45 days
messages:
- role: user
  content: '{{input}}'
evaluators:
- name: close
  uses: github/similarity
