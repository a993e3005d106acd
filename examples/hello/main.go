// Hello is a small web server to deploy, and a client to call it with:
//
//	hello          serves $GREETING on port 8080
//	hello URL      prints what URL answers
//	hello NAME DNS prints the addresses that the server at DNS, a host and port, gives for NAME
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

func main() {
	run := serve
	switch len(os.Args) {
	case 2:
		run = func() error { return fetch(os.Args[1]) }
	case 3:
		run = func() error { return lookUp(os.Args[1], os.Args[2]) }
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

// serve answers until it is told to stop, and then finishes the requests that it has.
func serve() error {
	pod, err := os.Hostname()
	if err != nil {
		return err
	}
	server := &http.Server{Addr: ":8080", ReadHeaderTimeout: 10 * time.Second}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, "%s from %s\n", os.Getenv("GREETING"), pod)
	})
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	log.Printf("%s listens on %s", pod, server.Addr)
	select {
	case err := <-failed:
		return err
	case <-stopping.Done():
		return server.Shutdown(context.Background())
	}
}

func fetch(url string) error {
	response, err := (&http.Client{Timeout: 30 * time.Second}).Get(url)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}

func lookUp(name, server string) error {
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server)
	}}
	addresses, err := resolver.LookupHost(context.Background(), strings.TrimSuffix(name, ".")+".")
	if err != nil {
		return err
	}
	slices.Sort(addresses)
	_, err = fmt.Println(strings.Join(addresses, " "))
	return err
}
