"""The build service: a server takes jobs, DBOS queues them, and workers run each as the command line would."""
