version: v2
modules:
  - path: proto
  - path: examples/greeter/greeterpb
  - path: examples/shop/shoppb
lint:
  use: [BASIC]
  except: [PACKAGE_DIRECTORY_MATCH]
