package audit

import (
	"bufio"
	"context"
	"net"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/endpoints/filters"
)

// Serve records a request while next answers it. One that lasts, such as a watch, also has an event when
// its answer starts. If Serve returns an error, next was not called.
func (a *Auditor) Serve(w http.ResponseWriter, r *http.Request, lasts bool, next http.Handler) error {
	asked, err := filters.GetAuthorizerAttributes(r.Context())
	if err != nil {
		return err
	}
	ctx, rec := a.begin(r.Context(), asked)
	if rec == nil {
		next.ServeHTTP(w, r)
		return nil
	}
	// r.URL has lost the part of the path that names the federation or a member.
	rec.RequestURI, rec.UserAgent = r.RequestURI, r.UserAgent()[:min(len(r.UserAgent()), 1<<10)]
	for _, ip := range utilnet.SourceIPs(r) { // only the last is beyond the client's control
		rec.SourceIPs = append(rec.SourceIPs, ip.String())
	}
	w.Header().Set(auditapi.HeaderAuditID, string(rec.AuditID))
	out := &response{ResponseWriter: w, ctx: ctx, record: rec, lasts: lasts}
	last := auditapi.StagePanic
	defer func() {
		if last == auditapi.StagePanic {
			rec.ResponseStatus = &metav1.Status{Status: metav1.StatusFailure, Code: http.StatusInternalServerError, Reason: metav1.StatusReasonInternalError}
		}
		rec.end(ctx, last)
	}()
	if rec.reach(ctx, auditapi.StageRequestReceived) {
		next.ServeHTTP(out, r.WithContext(ctx))
		out.start(http.StatusOK)
	} else {
		err = errNotRecorded
		out.start(http.StatusInternalServerError)
	}
	last = auditapi.StageResponseComplete
	return err
}

// A response notes its status code.
type response struct {
	http.ResponseWriter
	ctx            context.Context
	record         *record
	lasts, started bool
}

func (r *response) start(code int) {
	if r.started {
		return
	}
	r.started = true
	if r.record.ResponseStatus == nil {
		r.record.ResponseStatus = &metav1.Status{}
	}
	r.record.ResponseStatus.Code = int32(code)
	if r.lasts {
		r.record.reach(r.ctx, auditapi.StageResponseStarted)
	}
}

func (r *response) WriteHeader(code int) {
	r.start(code)
	r.ResponseWriter.WriteHeader(code)
}

func (r *response) Write(data []byte) (int, error) {
	r.start(http.StatusOK)
	return r.ResponseWriter.Write(data)
}

func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *response) Flush() {
	r.start(http.StatusOK)
	_ = http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.start(http.StatusSwitchingProtocols)
	return http.NewResponseController(r.ResponseWriter).Hijack()
}
