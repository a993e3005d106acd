apiVersion: v2
name: kinds
version: 1.0.0
