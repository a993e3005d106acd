package server

import (
	"net/http"
	"os"
	"strings"
)

// logFiles serves /logs/. The pods' logs are under pods/, and the machine's, if they are on offer, around them.
func (s *Server) logFiles(w http.ResponseWriter, r *http.Request) {
	dir, prefix := s.SystemLogDir, "/logs"
	if strings.HasPrefix(r.URL.Path, "/logs/pods/") {
		dir, prefix = s.PodLogDir, "/logs/pods"
	}
	switch {
	case r.URL.Query().Has("query"):
		http.Error(w, "this node doesn't query the journal; name a file instead", http.StatusBadRequest)
	case dir == "" && r.URL.Path == "/logs/":
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = w.Write([]byte("<pre>\n<a href=\"pods/\">pods/</a>\n</pre>\n"))
	case dir == "":
		http.Error(w, "this node serves only pods' logs; see --enable-system-log-handler", http.StatusNotFound)
	default:
		root, err := os.OpenRoot(dir) // a pod that mounts the folder could link to any file of the machine
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		defer root.Close()
		w.Header().Set("Content-Type", "text/plain; charset=utf-8") // a log may look like a web page
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Content-Security-Policy", "sandbox")
		http.StripPrefix(prefix, http.FileServerFS(root.FS())).ServeHTTP(w, r)
	}
}
