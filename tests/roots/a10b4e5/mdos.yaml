timezone: UTC
jobs: 1
signing_key: key
