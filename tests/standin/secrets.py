"""Made-up secrets for a server, and the way to see that the stand-in got them."""

import hashlib

TELLTALE = "never-to-be-seen"
VARIABLE = f"{TELLTALE} $HOME %i \\ 'a' \"b\""
ARGUMENT = f'{{"s3_secret_access_key": "{TELLTALE} $HOME %i"}}'
SETTINGS = {
    "extra_env": {"S3_ACCESS_KEY": VARIABLE, "STANDIN_SHOW": "S3_ACCESS_KEY"},
    "extra_args": ["--model-loader-extra-config", ARGUMENT],
}
# The stand-in logs this only if both arrived unchanged.
RECEIPT = hashlib.sha256(repr([VARIABLE, ARGUMENT]).encode()).hexdigest()
