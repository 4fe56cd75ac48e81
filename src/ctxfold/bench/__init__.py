"""The benchmark: which strategy lets an agent finish its task, and at what cost.

A `Design` fixes the experiment. Each trial plays one `BenchTask` under one arm as a sample of an
Inspect evaluation, and every reported figure is computed from Inspect's logs.
"""
