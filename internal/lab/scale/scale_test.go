package scale_test

import (
	"fmt"
	"testing"

	"github.com/spillway/spillway/internal/lab/scale"
)

// A step checks that it takes the path it is named for.
func TestEveryJobRunsAtASmallSize(t *testing.T) {
	for _, series := range scale.All() {
		for _, job := range series.Jobs {
			t.Run(series.Name+"/"+job.Name, func(t *testing.T) {
				step, _ := job.Start(t, min(series.Sizes[0], 100))
				step()
				step()
			})
		}
	}
}

// BenchmarkScale runs the same jobs under go test, for profiling.
func BenchmarkScale(b *testing.B) {
	for _, series := range scale.All() {
		for _, job := range series.Jobs {
			for _, n := range series.Sizes {
				b.Run(fmt.Sprintf("%s/%s/%d", series.Name, job.Name, n), func(b *testing.B) {
					step, units := job.Start(b, n)
					b.ReportAllocs()
					for b.Loop() {
						step()
					}
					b.ReportMetric(float64(b.Elapsed())/float64(b.N)/units, "ns/"+job.Unit)
				})
			}
		}
	}
}
