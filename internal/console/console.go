// Package console holds the web console and serves its files.
//
// The console is plain ES modules under web/, embedded in the binary. There is no
// build step, and its Content-Security-Policy allows no other origin, no inline
// code and no markup made from strings. It has no rights of its own: a page only
// calls the REST API, with the credentials of whoever has signed in, so the API's
// authorisation and audit log cover it. The files hold no secret.
//
// Every address in the console is relative, so it also works under a path prefix.
//
//	web/app.js    the frame, sign-in and router
//	web/routes.js the list of pages
//	web/lib       what pages share: elements, the API, formatting, charts
//	web/pages     one module for each page
//
// The modules have JSDoc types, which `tsc -p internal/console` checks.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"
)

// Path is where the console is served.
const Path = "/console/"

const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

//go:embed web
var files embed.FS

// types does not depend on the machine's table, by which a browser might refuse a module.
var types = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Handler serves the console at Path, redirects / there, and leaves all else to
// api. It refuses the console to a request for which admit returns an error.
func Handler(api http.Handler, admit func(*http.Request) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, inside := strings.CutPrefix(r.URL.Path, Path)
		door := r.URL.Path == "/" || r.URL.Path+"/" == Path
		if !inside && !door || r.Method != http.MethodGet && r.Method != http.MethodHead {
			api.ServeHTTP(w, r)
			return
		}
		header := w.Header()
		header.Set("Content-Security-Policy", policy)
		header.Set("X-Frame-Options", "DENY")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "same-origin")
		switch err := admit(AsOwn(r)); {
		case err != nil:
			http.Error(w, err.Error(), http.StatusForbidden)
		case door:
			header.Set("Location", "."+Path) // http.Redirect would make it absolute.
			w.WriteHeader(http.StatusFound)
		default:
			serveFile(w, r, name)
		}
	})
}

// AsOwn makes the opening of a page look as if its address had been typed. So a
// link on another site may lead to the console, which changes nothing until a
// button is pressed. Any other request is returned as it is.
func AsOwn(r *http.Request) *http.Request {
	if r.Header.Get("Sec-Fetch-Dest") == "document" {
		r = r.Clone(r.Context())
		r.Header.Set("Sec-Fetch-Site", "none")
	}
	return r
}

func serveFile(w http.ResponseWriter, r *http.Request, name string) {
	if name == "" {
		name = "index.html"
	}
	content, err := files.ReadFile("web/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", types[path.Ext(name)])
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
