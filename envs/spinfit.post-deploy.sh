#!/usr/bin/env bash
# Jobs must run the spinfit that started the workflow, so the new environment links to it.
set -euo pipefail
ln -s "$SPINFIT_PACKAGE" "$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/spinfit"
