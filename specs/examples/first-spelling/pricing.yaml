models:
  small-1: {input: 3.00, cache_read: 0.30, cache_write: 3.75, output: 15.00}
