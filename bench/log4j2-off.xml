<?xml version="1.0" encoding="UTF-8"?>
<!-- Turns off all of TorchServe's logs, metric lines included. -->
<Configuration>
  <Loggers>
    <Root level="off"/>
  </Loggers>
</Configuration>
