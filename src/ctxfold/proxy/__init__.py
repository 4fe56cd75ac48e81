"""A local proxy that manages the context of agents whose loop the user cannot edit."""
