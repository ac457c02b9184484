import os
import socket

import scrapy

socket.gethostname = lambda: os.environ["MACHINE"]


class Wait(scrapy.Spider):
    name = "wait"
