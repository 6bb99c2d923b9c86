package main

import (
	"context"
	"net/http"
	"time"

	"github.com/spillway/spillway/examples/greeter/internal/screen"
	"github.com/spillway/spillway/interceptor/config"
	"github.com/spillway/spillway/interceptor/dashboard"
)

// watchConfig applies the file at path, and each change to it until ctx ends.
func watchConfig(ctx context.Context, st *stage, path string) error {
	return config.Watch(ctx, path, config.Options{
		Client: st.client,
		Server: st.server,
		OnReload: func(err error) {
			if err != nil {
				st.Report(time.Now(), screen.Bad, "The config stays as it was", err.Error())
			} else {
				st.Report(time.Now(), screen.Calm, "The config is reloaded", path)
			}
		},
	})
}

// servePage serves the live page until the stage closes.
func servePage(st *stage, addr string) error {
	page, err := dashboard.New(dashboard.Options{Client: st.client, Server: st.server})
	if err != nil {
		return err
	}
	listener, err := st.network.Listen(addr)
	if err != nil {
		return err
	}
	web := &http.Server{Handler: page, ReadHeaderTimeout: 10 * time.Second}
	st.running.Go(func() { _ = web.Serve(listener) }) // The browser shows it if this fails.
	st.atClose(func() { _ = web.Close() })
	st.Print("", "  The live page is at "+st.Paint(screen.Calm, "http://"+listener.Addr().String()+"/")+" until Ctrl-C.")
	return nil
}
