"""The Avro schemas of the records in Kafka, and their codecs.

A released `.avsc` file never changes. A change of shape is a new, compatible version in a new file.
"""
