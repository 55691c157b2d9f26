"""The node's tables. A change here needs a migration. Times are seconds since the epoch."""

import importlib
import pkgutil

# Importing the package registers every table, which foreign keys and migrations rely on.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
