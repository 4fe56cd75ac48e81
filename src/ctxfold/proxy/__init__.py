"""A local proxy that manages the context of agents whose loop the user cannot edit.

It is two processes. The server (`server`, `exchange`, `mcp_server`) does all the HTTP and never
parses a request. The worker (`worker`, `manager`) holds the conversations and never sees a
credential. So a long fold delays no stream, and when the worker fails or hangs, the server can
still send the agent's own request.
"""
