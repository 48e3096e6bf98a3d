"""Cases from logs: read the requests, merge the like ones, choose a varied set and mask it."""
