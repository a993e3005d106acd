//go:build linux

package runtime

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/client-go/util/exec"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func stream(ctx context.Context, t *testing.T, address string, options remotecommand.StreamOptions) error {
	executor := must(remotecommand.NewSPDYExecutor(&rest.Config{}, http.MethodPost, must(url.Parse(address))(t)))(t)
	return executor.StreamWithContext(ctx, options)
}

type oneSize struct{ size *remotecommand.TerminalSize }

func (o *oneSize) Next() (size *remotecommand.TerminalSize) {
	size, o.size = o.size, nil
	return size
}

func TestStreams(t *testing.T) {
	n := startNode(t)
	p := n.runPod(t)
	id := p.start(t, "echo hello >/tmp/index.html; httpd -p 127.0.0.1:80 -h /tmp; echo up; exec sleep 999")
	n.prints(t, id, "up")
	execURL := func(script string, tty bool) string {
		return must(n.Exec(t.Context(), &cri.ExecRequest{ContainerId: id, Cmd: []string{"sh", "-c", script}, Stdin: true, Stdout: true, Stderr: !tty, Tty: tty}))(t).Url
	}

	t.Run("a probe", func(t *testing.T) {
		resp := must(n.ExecSync(t.Context(), &cri.ExecSyncRequest{ContainerId: id, Cmd: []string{"sh", "-c", "echo a; echo b >&2; exit 4"}}))(t)
		equal(t, "result", fmt.Sprintf("%s%s%d", resp.Stdout, resp.Stderr, resp.ExitCode), "a\nb\n4")
		equal(t, "with a child left behind", n.exec(t, id, "sleep 888 & echo done"), "done")
		_, err := n.ExecSync(t.Context(), &cri.ExecSyncRequest{ContainerId: id, Cmd: []string{"nonesuch"}})
		contains(t, "error", err, "nonesuch")
	})
	t.Run("a probe that hangs is killed with its children", func(t *testing.T) {
		_, err := n.ExecSync(t.Context(), &cri.ExecSyncRequest{ContainerId: id, Cmd: []string{"sh", "-c", "sleep 777; true"}, Timeout: 1})
		equal(t, "code", status.Code(err), codes.DeadlineExceeded)
		eventually(t, "it is gone", func() bool { return !strings.Contains(n.exec(t, id, "ps"), "777") })
	})
	t.Run("exec", func(t *testing.T) {
		var out, errOut bytes.Buffer
		input := strings.Repeat("data", 1<<18)
		err := stream(t.Context(), t, execURL("cat; echo oops >&2; exit 9", false), remotecommand.StreamOptions{Stdin: strings.NewReader(input), Stdout: &out, Stderr: &errOut})
		var exit exec.ExitError
		if !errors.As(err, &exit) || exit.ExitStatus() != 9 {
			t.Errorf("got %v, want exit code 9", err)
		}
		equal(t, "output", out.String()+errOut.String(), input+"oops\n")
	})
	t.Run("exec on a terminal", func(t *testing.T) {
		var out bytes.Buffer
		check(t, stream(t.Context(), t, execURL("until [ \"$(stty size 2>&1)\" = '30 100' ]; do usleep 5000; done; read x; echo $x on $TERM", true), remotecommand.StreamOptions{
			Stdin: strings.NewReader("typed\n"), Stdout: &out, Tty: true, TerminalSizeQueue: &oneSize{&remotecommand.TerminalSize{Width: 100, Height: 30}},
		}))
		contains(t, "output", out.String(), "typed on xterm\r\n")
	})
	t.Run("a terminal hangs up when its client goes", func(t *testing.T) {
		ctx, leave := context.WithCancel(t.Context())
		address, left := execURL("exec sleep 666", true), make(chan error)
		go func() {
			left <- stream(ctx, t, address, remotecommand.StreamOptions{Stdin: strings.NewReader(""), Stdout: io.Discard, Tty: true})
		}()
		eventually(t, "it runs", func() bool { return strings.Contains(n.exec(t, id, "ps"), "666") })
		leave()
		if err := <-left; !errors.Is(err, context.Canceled) {
			t.Errorf("the stream ended with %v, before its client left", err)
		}
		eventually(t, "it is gone", func() bool { return !strings.Contains(n.exec(t, id, "ps"), "666") })
	})
	t.Run("a URL is secret and works once", func(t *testing.T) {
		address := must(url.Parse(execURL("true", false)))(t)
		get := func(path string) int {
			resp := must(http.Get("http://" + address.Host + path))(t)
			resp.Body.Close()
			return resp.StatusCode
		}
		equal(t, "without the prefix", get("/exec/"+path.Base(address.Path)), http.StatusNotFound)
		check(t, stream(t.Context(), t, address.String(), remotecommand.StreamOptions{Stdin: strings.NewReader(""), Stdout: io.Discard, Stderr: io.Discard}))
		equal(t, "again", get(address.Path), http.StatusNotFound)
	})
	t.Run("attach ends the input", func(t *testing.T) {
		id := p.start(t, "wc -c", func(c *cri.ContainerConfig) { c.Stdin, c.StdinOnce = true, true })
		var out bytes.Buffer
		address := must(n.Attach(t.Context(), &cri.AttachRequest{ContainerId: id, Stdin: true, Stdout: true}))(t).Url
		check(t, stream(t.Context(), t, address, remotecommand.StreamOptions{Stdin: strings.NewReader("12345"), Stdout: &out}))
		equal(t, "client and log", out.String()+n.output(t, id), "5\n5\n")
	})
	for _, tty := range []bool{false, true} {
		t.Run(fmt.Sprint("attach twice, terminal ", tty), func(t *testing.T) {
			id := p.start(t, "read a; read b; [ -t 0 ] && t=true; echo $a$b ${t:-false}", func(c *cri.ContainerConfig) { c.Stdin, c.Tty = true, tty })
			for _, line := range []string{"x\n", "y\n"} {
				address := must(n.Attach(t.Context(), &cri.AttachRequest{ContainerId: id, Stdin: true, Stdout: true, Tty: tty}))(t).Url
				check(t, stream(t.Context(), t, address, remotecommand.StreamOptions{Stdin: strings.NewReader(line), Stdout: io.Discard, Tty: tty}))
			}
			n.exited(t, id)
			contains(t, "log", n.output(t, id), fmt.Sprint("xy ", tty))
		})
	}
	t.Run("port-forward", func(t *testing.T) {
		address := must(url.Parse(must(n.PortForward(t.Context(), &cri.PortForwardRequest{PodSandboxId: p.id}))(t).Url))(t)
		transport, upgrader, err := spdy.RoundTripperFor(&rest.Config{})
		check(t, err)
		listening := make(chan struct{})
		dialer := spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
		forwarder := must(portforward.NewOnAddresses(dialer, []string{"127.0.0.1"}, []string{"8080:80"}, t.Context().Done(), listening, io.Discard, io.Discard))(t)
		failed := make(chan error, 1)
		go func() { failed <- forwarder.ForwardPorts() }()
		select {
		case err := <-failed:
			t.Fatal(err)
		case <-listening:
		}
		resp := must(http.Get("http://127.0.0.1:8080/"))(t)
		defer resp.Body.Close()
		equal(t, "page", string(must(io.ReadAll(resp.Body))(t)), "hello\n")
	})
}
