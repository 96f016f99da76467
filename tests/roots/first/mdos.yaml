timezone: UTC
