# Puts the tools of scripts/install-tools on PATH. Source it from the repository's root.
export WEIR_TOOLS="${WEIR_TOOLS:-$PWD/target/tools}"
export PATH="$WEIR_TOOLS/python/bin:$WEIR_TOOLS/node/node_modules/.bin:$PATH"
export PATH="$WEIR_TOOLS/conda/bin:$WEIR_TOOLS/debian/usr/bin:$WEIR_TOOLS/debian/bin:$PATH"
