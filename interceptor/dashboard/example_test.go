package dashboard_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/interceptor/dashboard"
)

func Example() {
	client, err := interceptor.NewClient(interceptor.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	page, err := dashboard.New(dashboard.Options{Client: client})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux() // the one that serves pprof
	mux.Handle("/debug/spillway", page)

	for _, url := range []string{"/debug/spillway", "/debug/spillway?format=json"} {
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, url, nil))
		fmt.Println(response.Header().Get("Content-Type"))
	}
	// Output:
	// text/html; charset=utf-8
	// application/json
}
