messages:
  - {role: system, content: Find the order number in the customer's message. Reply with the number and nothing else.}
  - {role: user, content: "My order 61724 is late."}
  - {role: assistant, content: "61724"}
  - {role: user, content: "I paid $40 for #28395 on 3 May"}
  - {role: assistant, content: "28395"}
  - {role: user, content: "I want to return my order."}
  - {role: assistant, content: "none"}
