client:
  default:
    timeout: 30
    breaker_mode: dry-run
