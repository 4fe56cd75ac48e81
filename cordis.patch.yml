# What the dsh bundle adds to a profile. docs/dsh.md says how to install it and give it settings.
- insert:
    - id: ctxfold
      name: ctxfold
