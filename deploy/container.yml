# The image's config file, /etc/respguard/respguard.yml. A container's loopback is its own, so
# these listen on every interface. A file that you mount in its place needs the same two lines.
listen: 0.0.0.0:6380
admin: 0.0.0.0:9380
