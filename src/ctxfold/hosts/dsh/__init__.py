"""The DeepSeek Harness plugin: `shim.mjs` relays and commits, and this package decides."""
