package listing

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// Progress is a bar on a terminal. Its methods are safe for concurrent use,
// and do nothing on a nil Progress.
type Progress struct{ bar *progressbar.ProgressBar }

// NewProgress returns nil unless w is a terminal. unit is what is counted,
// such as "keys" or "bytes"; a total of 0 is not known.
func NewProgress(w io.Writer, label, unit string, total int64) *Progress {
	if f, ok := w.(*os.File); !ok || !term.IsTerminal(int(f.Fd())) {
		return nil
	}
	if total <= 0 {
		total = -1
	}
	options := []progressbar.Option{
		progressbar.OptionSetWriter(w),
		progressbar.OptionSetDescription(label),
		progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(100 * time.Millisecond),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionShowCount(),
		progressbar.OptionClearOnFinish(),
		progressbar.OptionShowBytes(unit == "bytes"),
		progressbar.OptionUseIECUnits(true),
	}
	if unit != "bytes" {
		options = append(options, progressbar.OptionShowIts(), progressbar.OptionSetItsString(unit))
	}
	return &Progress{progressbar.NewOptions64(total, options...)}
}

// Add advances the bar. A total is only an estimate, so passing it is no error.
func (p *Progress) Add(n int64) {
	if p != nil {
		_ = p.bar.Add64(n)
	}
}

// Close erases the bar.
func (p *Progress) Close() {
	if p != nil {
		_ = p.bar.Finish()
		_ = p.bar.Clear()
	}
}
