"""Does what ddprof_native.pth would, then imports the sitecustomize that this one hides, if any.

Any Python that the program starts reads this, so it must do no harm on any version.
"""

import os
import sys

if __name__ == "sitecustomize":
    _folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != _folder]
    _package = os.path.dirname(os.path.dirname(_folder))
    sys.path.append(os.path.dirname(_package))
    try:
        __import__("ddprof_native._boot")
    except Exception:
        pass
    finally:
        sys.path.pop()
    del sys.modules[__name__]
    __import__(__name__)  # if there is no other, this raises an ImportError that site ignores
