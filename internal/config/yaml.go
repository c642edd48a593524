package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The parser's time grows with the square of these, and no valid file comes near them.
const (
	maxDepth     = 32  // nesting, and merges within merges
	maxBlockKeys = 500 // fields in a row
)

// lineError is a fault in the file. It never quotes the line, which may hold a password.
type lineError struct {
	line int
	err  error
}

func (e lineError) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.err) }

func errorAt(line int, format string, args ...any) error {
	return lineError{line, fmt.Errorf(format, args...)}
}

// document is a parsed file. It hides YAML's anchors, aliases and merges from the decoder.
type document struct {
	root    ast.Node                    // nil when the file holds no more than comments
	ended   bool                        // it closes with the marker "..."
	aliases map[*ast.AliasNode]ast.Node // each one's anchored value
	entries map[*ast.MappingNode][]entry
}

// entry is one field of a mapping.
type entry struct {
	name  string
	line  int
	value ast.Node
}

var (
	newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// In the indentation or after a field's colon, it would surface as a puzzling fault, often on another line.
	strayNoBreakSpace = regexp.MustCompile(`(?m)^[ -]*(\w+:)?\x{a0}`)
	// The parser's messages quote names and single characters, which may come from a password.
	quotedInMessage = regexp.MustCompile(` ?("(?:[^"\\]|\\.)*"|'[^:,\]}]')`)
	duplicateKey    = regexp.MustCompile(`^mapping key "(\w+)" already defined at \[(\d+):`)
)

func parseDocument(content []byte) (*document, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	if err != nil {
		return nil, err
	}
	source := newlines.Replace(string(text)) + "\n"
	if at := strayNoBreakSpace.FindStringIndex(source); at != nil {
		return nil, errorAt(strings.Count(source[:at[0]], "\n")+1, "a no-break space, as in text copied from a page, is no space to YAML: type it again")
	}
	tokens := lexer.Tokenize(source)
	if err := checkShape(tokens); err != nil {
		return nil, err
	}
	file, err := parser.Parse(tokens, 0)
	if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
		return nil, errorAt(syntax.GetToken().Position.Line, "%s", explainSyntax(syntax.GetMessage()))
	} else if err != nil {
		return nil, errors.New("not valid YAML")
	}

	d := &document{aliases: map[*ast.AliasNode]ast.Node{}, entries: map[*ast.MappingNode][]entry{}}
	for _, t := range tokens {
		if t.Type != token.CommentType {
			d.ended = t.Type == token.DocumentEndType
		}
	}
	for _, part := range file.Docs {
		if part.Body == nil || part.Body.Type() == ast.DirectiveType {
			continue
		}
		if d.root != nil {
			return nil, errorAt(lineOf(part.Body), "settings go on after --- or ..., which ends them: remove that marker")
		}
		d.root = part.Body
	}
	if d.root != nil {
		ast.Walk(aliasLinker{d, map[string]ast.Node{}}, d.root)
	}
	return d, nil
}

func explainSyntax(message string) string {
	if match := duplicateKey.FindStringSubmatch(message); match != nil {
		return fmt.Sprintf("%s is already set on line %s", match[1], match[2])
	}
	if strings.Contains(message, "tab ") || strings.Contains(message, "\t") {
		return "a tab is not valid here in YAML: use spaces"
	}
	if strings.Contains(message, "reserved character") {
		return "not valid YAML: outside quotes, nothing may start with @ or a backquote"
	}
	return "not valid YAML: " + strings.TrimSpace(quotedInMessage.ReplaceAllString(message, "")) +
		" (check the indentation, and put quotes round a value with punctuation)"
}

func checkShape(tokens token.Tokens) error {
	var brackets, keys int
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets--
		case token.MappingValueType, token.MappingKeyType:
			keys++
		}
		inBlock := t.Type == token.SequenceEntryType
		if inBlock || brackets == 0 && t.Type == token.SequenceEndType || t.Type == token.MappingEndType && t.NextType() == token.CollectEntryType {
			keys = 0 // a list's next item
		}
		if brackets > maxDepth || inBlock && t.Position.Column > 8*maxDepth {
			return errorAt(t.Position.Line, "nested more than %d deep", maxDepth)
		}
		if keys > maxBlockKeys {
			return errorAt(t.Position.Line, "more than %d fields in a row: is this respguard's config file?", maxBlockKeys)
		}
	}
	return nil
}

// aliasLinker visits nodes in the file's order, in which an alias means the latest anchor of its name.
type aliasLinker struct {
	document *document
	anchors  map[string]ast.Node
}

func (l aliasLinker) Visit(node ast.Node) ast.Visitor {
	switch n := node.(type) {
	case nil:
		return nil
	case *ast.AnchorNode:
		l.anchors[n.Name.GetToken().Value] = n.Value
	case *ast.AliasNode:
		l.document.aliases[n] = l.anchors[n.Value.GetToken().Value]
	}
	return l
}

func lineOf(node ast.Node) int { return node.GetToken().Position.Line }

// resolve returns the value that node stands for.
func (d *document) resolve(node ast.Node) (ast.Node, error) {
	line := lineOf(node)
	for range maxDepth {
		switch n := node.(type) {
		case *ast.AnchorNode:
			node = n.Value
		case *ast.AliasNode:
			node = d.aliases[n]
			if node == nil {
				return nil, errorAt(line, "a value that starts with * needs quotes")
			}
		case *ast.TagNode:
			if !strings.HasPrefix(n.Start.Value, "!!") || n.Start.Value == "!!binary" || n.Value == nil {
				return nil, errorAt(line, "a value that starts with ! needs quotes")
			}
			node = n.Value
		default:
			return node, nil
		}
	}
	return nil, errorAt(line, "an alias refers to itself")
}

// fields lists a mapping's entries, with those that it merges in by "<<".
func (d *document) fields(mapping *ast.MappingNode, depth int) ([]entry, error) {
	if entries, ok := d.entries[mapping]; ok {
		return entries, nil
	}
	var entries, merged []entry
	for _, pair := range mapping.Values {
		if pair.Key.IsMergeKey() {
			more, err := d.mergedFields(pair.Value, depth+1)
			if err != nil {
				return nil, err
			}
			merged = append(merged, more...)
			continue
		}
		name, ok := scalarText(pair.Key)
		if !ok {
			return nil, errorAt(lineOf(pair.Key), "expected a field's name")
		}
		if mapping.IsFlowStyle && pair.Key.GetToken().NextType() != token.MappingValueType {
			return nil, errorAt(lineOf(pair.Key), "inside {...}, put a space after each colon, and quotes round a value with a comma")
		}
		entries = append(entries, entry{name, lineOf(pair.Key), pair.Value})
	}
	for _, inherited := range merged {
		if !slices.ContainsFunc(entries, func(e entry) bool { return e.name == inherited.name }) {
			entries = append(entries, inherited)
		}
	}
	d.entries[mapping] = entries
	return entries, nil
}

func (d *document) mergedFields(node ast.Node, depth int) ([]entry, error) {
	if depth > maxDepth {
		return nil, errorAt(lineOf(node), "<< is nested more than %d deep", maxDepth)
	}
	value, err := d.resolve(node)
	if err != nil {
		return nil, err
	}
	sources := []ast.Node{value}
	if list, ok := value.(*ast.SequenceNode); ok {
		sources = list.Values
	}
	var entries []entry
	for _, source := range sources {
		source, err = d.resolve(source)
		if err != nil {
			return nil, err
		}
		mapping, ok := source.(*ast.MappingNode)
		if !ok {
			return nil, errorAt(lineOf(node), "<< takes a block of fields")
		}
		more, err := d.fields(mapping, depth)
		if err != nil {
			return nil, err
		}
		entries = append(entries, more...)
		if len(entries) > maxBlockKeys {
			return nil, errorAt(lineOf(node), "<< brings in more than %d fields", maxBlockKeys)
		}
	}
	return entries, nil
}

// scalarText returns a value as it was typed, so that a password of 007 or a key of 1e3 stays itself.
func scalarText(node ast.Node) (string, bool) {
	switch n := node.(type) {
	case *ast.LiteralNode:
		return strings.TrimRight(n.Value.Value, "\n"), true
	case *ast.StringNode:
		return n.Value, true
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode:
		return n.GetToken().Value, true
	}
	return "", false
}
