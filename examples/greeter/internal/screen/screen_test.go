package screen_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/examples/greeter/internal/screen"
)

func TestPipedOutputHasOnlyTheKeptPanel(t *testing.T) {
	var out strings.Builder
	s := screen.New(&out, false)
	s.Show("first")
	s.Print(s.Paint(screen.Bad, "log"))
	s.Show("second  ")
	s.Keep()
	s.Keep()
	assert.Equal(t, "log\nsecond\n", out.String())
}

func TestATerminalRedrawsThePanelUnderTheLog(t *testing.T) {
	var out strings.Builder
	s := screen.New(&out, true)
	s.Show("one", "two")
	out.Reset()
	s.Print("log")
	readable := strings.NewReplacer("\x1b[2F", "<up 2>", "\x1b[K", "", "\x1b[J", "", "\x1b[?7l", "<no wrap>", "\x1b[?7h", "<wrap>")
	assert.Equal(t, "<up 2>log\n<no wrap>one\ntwo\n<wrap>", readable.Replace(out.String()))
}

func TestAChartShowsTheSmallestColumnAndCapsTheLargest(t *testing.T) {
	columns := []screen.Column{{Height: 0}, {Height: 0.001}, {Height: 0.5}, {Height: 3}, {Height: 0.1, Tone: screen.Bad}}
	assert.Equal(t, []string{"   #  ", " .##X "}, screen.New(nil, false).Chart(columns, 6, 2))
}
