// Package logging builds the process's logger: zap, on stderr, through a queue that never makes a caller wait.
package logging

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/term"
)

// Logger is a zap logger that neither samples nor blocks. When stderr stalls for long enough to fill
// the queue, lines are dropped and counted.
type Logger struct {
	*zap.Logger
	level zap.AtomicLevel
	queue *queue
}

// New returns a logger on stderr, which also becomes zap.L(). level is debug, info, warn or error.
// format is json, console, or auto: console on a terminal and JSON elsewhere.
func New(level, format string) (*Logger, error) {
	onTerminal := term.IsTerminal(int(os.Stderr.Fd()))
	logger, err := newLogger(os.Stderr, onTerminal, level, format)
	if err != nil {
		return nil, err
	}
	// Go ends a program that writes to a stderr whose reader has gone. A log collector's crash must not end the proxy.
	signal.Ignore(syscall.SIGPIPE)
	zap.ReplaceGlobals(logger.Logger)
	return logger, nil
}

func newLogger(out io.Writer, onTerminal bool, level, format string) (*Logger, error) {
	l := &Logger{level: zap.NewAtomicLevel()}
	if err := l.level.UnmarshalText([]byte(level)); err != nil {
		return nil, fmt.Errorf("log level: %w", err)
	}
	encoder, err := newEncoder(format, onTerminal)
	if err != nil {
		return nil, err
	}
	l.queue = newQueue(out)
	l.Logger = zap.New(zapcore.NewCore(encoder, l.queue, l.level), zap.ErrorOutput(l.queue))
	go l.queue.drain(func(lines uint64) {
		l.Error("log lines were dropped because stderr did not take them", zap.Uint64("dropped", lines))
	})
	return l, nil
}

func newEncoder(format string, onTerminal bool) (zapcore.Encoder, error) {
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime = zapcore.TimeEncoderOfLayout("2006-01-02T15:04:05.000Z07:00")
	config.EncodeDuration = zapcore.StringDurationEncoder
	auto := format == "auto" || format == ""
	switch {
	case format == "json", auto && !onTerminal:
		return zapcore.NewJSONEncoder(config), nil
	case format == "console", auto:
		config.ConsoleSeparator = "  "
		config.EncodeLevel = zapcore.CapitalLevelEncoder
		if onTerminal {
			config.EncodeTime = zapcore.TimeEncoderOfLayout("15:04:05.000")
		}
		if onTerminal && os.Getenv("NO_COLOR") == "" {
			config.EncodeLevel = zapcore.CapitalColorLevelEncoder
		}
		return zapcore.NewConsoleEncoder(config), nil
	}
	return nil, fmt.Errorf("log format %q is not auto, json or console", format)
}

// SetLevel changes the level of this logger and all that derive from it. It keeps the old level
// if the new one is unknown, which a loaded configuration rules out.
func (l *Logger) SetLevel(level string) {
	if parsed, err := zapcore.ParseLevel(level); err == nil {
		l.level.SetLevel(parsed)
	}
}

// Dropped counts the lines that never reached stderr.
func (l *Logger) Dropped() uint64 { return l.queue.dropped.Load() }

// Close writes what is queued, waiting a second at most. Later lines are dropped.
func (l *Logger) Close() { l.queue.close() }
