package script

import (
	"bytes"
	"regexp"
	"strings"

	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"
)

// source is a script's syntax tree, and what its first line declares.
type source struct {
	body     []ast.Stmt
	noWrites bool
}

func parseSource(text []byte) (s source, ok bool) {
	if len(text) > MaxBytes {
		return source{}, false
	}
	if bytes.HasPrefix(text, []byte("#!")) {
		line, rest, _ := bytes.Cut(text, []byte("\n"))
		if s.noWrites, ok = parseShebang(string(line)); !ok {
			return source{}, false
		}
		text = rest
	}
	if largeEscape.Match(text) || !tokensAreSafe(text) {
		return source{}, false
	}
	var err error
	s.body, err = parse.Parse(bytes.NewReader(text), "")
	return s, err == nil
}

// parseShebang reads a line such as "#!lua flags=no-writes,allow-stale".
func parseShebang(line string) (noWrites, ok bool) {
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' || r == '\r' })
	for _, option := range words[1:] {
		flags, isFlags := strings.CutPrefix(option, "flags=")
		if !isFlags {
			return false, false
		}
		for flag := range strings.SplitSeq(flags, ",") {
			switch flag {
			case "no-writes":
				noWrites = true
			case "", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys":
			default:
				return false, false
			}
		}
	}
	return noWrites, words[0] == "#!lua"
}

// largeEscape finds an escape above \255, which Lua refuses and gopher-lua cuts to one byte.
var largeEscape = regexp.MustCompile(`\\(25[6-9]|2[6-9]\d|[3-9]\d\d)`)

// tokensAreSafe reports whether gopher-lua splits text as Lua 5.1 does, and can parse it within
// the limits. Its parser has none of its own, and takes hundreds of bytes for each level of nesting.
func tokensAreSafe(text []byte) bool {
	scanner, lexer := parse.NewScanner(bytes.NewReader(text), ""), &parse.Lexer{}
	var outer []int // the depth at which each open block or bracket began
	depth := 0
	for range MaxTokens + 1 {
		token, err := scanner.Scan(lexer)
		if err != nil || depth > MaxDepth {
			return false
		}
		switch token.Type {
		case parse.EOF:
			return true
		case parse.TGoto, parse.T2Colon: // Lua 5.2
			return false
		case parse.TNumber:
			if _, ok := parseNumber(token.Str); !ok || continuesNumber(scanner.Peek()) {
				return false
			}
		case '(', '[', '{', parse.TDo, parse.TIf, parse.TFunction, parse.TRepeat:
			outer = append(outer, depth)
			depth++
		case ')', ']', '}', parse.TEnd, parse.TUntil:
			if len(outer) == 0 {
				return false
			}
			depth, outer = outer[len(outer)-1], outer[:len(outer)-1]
		case parse.T2Comma, '^', '-', '#', parse.TNot: // these can nest without brackets
			depth++
		case ',', '=', parse.TThen, parse.TAnd, parse.TOr: // and these end that
			depth = 0
			if len(outer) > 0 {
				depth = outer[len(outer)-1] + 1
			}
		}
	}
	return false
}

// continuesNumber reports whether Lua would take c as part of the number before it, as in 0x1p4.
func continuesNumber(c int) bool {
	return c == '.' || c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

// isLocalFunction tells "local function f", whose body can see f, from "local f = function", whose
// body cannot. In gopher-lua's tree they differ only in that the first has a last line.
func isLocalFunction(s *ast.LocalAssignStmt) bool { return s.LastLine() != 0 }
