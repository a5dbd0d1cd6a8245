"""Search by meaning: a small local embedding model, fused with the keyword ranking.

`bert`, `encoder`, `prepare` and `vectors` need the `hybrid` extra, and are imported only once it is wanted.
"""

import os

# Read as the libraries load. ONNX Runtime reports to its makers unless told not to.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
