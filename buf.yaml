version: v2
modules:
  - path: proto
  - path: examples/greeter/greeterpb
lint:
  use: [BASIC]
  except: [PACKAGE_DIRECTORY_MATCH]
