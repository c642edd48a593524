package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml/ast"
)

// decoder copies a document's values into settings.
type decoder struct {
	*document
	settings []setting
	dir      string         // where relative paths start
	lines    map[string]int // where each setting was given
}

// decode applies the document to c and returns the line of each setting in it.
func (d *document) decode(c *Config, dir string) (lines map[string]int, err error) {
	dec := decoder{document: d, settings: c.settings(), dir: dir, lines: map[string]int{}}
	if d.root == nil {
		return dec.lines, nil
	}
	return dec.lines, dec.decodeEntry(entry{line: lineOf(d.root), value: d.root})
}

// decodeEntry reads a setting, or a section of them. e.name is its whole path: empty at the top.
func (d *decoder) decodeEntry(e entry) (err error) {
	e.value, err = d.resolve(e.value)
	if err != nil {
		return err
	}
	if s, ok := d.find(e.name); ok {
		return d.decodeSetting(s, e)
	}
	switch value := e.value.(type) {
	case *ast.NullNode: // a section whose lines are all commented out
		return nil
	case *ast.MappingNode:
		return d.decodeSection(e.name, value)
	}
	_, isList := e.value.(*ast.SequenceNode)
	for _, s := range d.settings {
		if e.name != "" && (isList && s.isList && s.name == e.name+".commands" || !isList && s.shortName() == e.name) {
			return d.decodeSetting(s, e)
		}
	}
	err = fmt.Errorf("expected fields, each as `name: value`, out of %s", strings.Join(d.fieldsOf(e.name), ", "))
	if e.name != "" {
		err = fmt.Errorf("%s: %w", e.name, err)
	}
	return lineError{e.line, err}
}

func (d *decoder) decodeSection(section string, mapping *ast.MappingNode) error {
	entries, err := d.fields(mapping, 0)
	if err != nil {
		return err
	}
	for _, e := range entries {
		path := strings.TrimPrefix(section+"."+e.name, ".")
		if _, ok := d.find(path); !ok && (path == "" || len(d.fieldsOf(path)) == 0) {
			return lineError{e.line, d.unknownField(section, e.name)}
		}
		if err := d.decodeEntry(entry{path, e.line, e.value}); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) decodeSetting(s setting, e entry) error {
	if line, ok := d.lines[s.name]; ok {
		return errorAt(e.line, "%s is already set on line %d", s.name, line)
	}
	d.lines[s.name] = e.line
	switch list := s.field.(type) {
	case *[]Exemption:
		return decodeItems(d, list, e, "exemption")
	case *[]Throttle:
		return decodeItems(d, list, e, "throttle")
	}
	if !s.isList {
		return d.decodeValue(s, e.line, e.value)
	}
	s.clear()
	items := []ast.Node{e.value}
	switch value := e.value.(type) {
	case *ast.NullNode:
		return nil
	case *ast.SequenceNode:
		items = value.Values
	}
	for _, item := range items {
		if err := d.decodeValue(s, lineOf(item), item); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) decodeValue(s setting, line int, node ast.Node) error {
	node, err := d.resolve(node)
	if err != nil {
		return err
	}
	text, ok := scalarText(node)
	switch {
	case node.Type() == ast.NullType:
		err = errors.New("has no value: give it one or leave it out (one that starts with # or & needs quotes)")
	case !ok:
		err = errors.New("takes one value, not a list or a block (one that starts with [ or { needs quotes)")
	case s.name != "reason" && strings.ContainsRune(text, utf8.RuneError):
		err = errors.New("holds bytes that are not UTF-8: save the file as UTF-8")
	case s.name != "reason" && strings.IndexAny(text, "“”„‘’«") == 0 && !isQuoted(node):
		err = errors.New(`starts with a curly quote, which YAML takes as part of the value: use " or '`)
	case s.isPath && text != "" && !filepath.IsAbs(text):
		err = s.set(filepath.Join(d.dir, text))
	default:
		err = s.set(text)
	}
	if err != nil {
		return errorAt(line, "%s: %w", s.name, err)
	}
	return nil
}

func isQuoted(node ast.Node) bool {
	return strings.IndexAny(strings.TrimSpace(node.GetToken().Origin), `"'`) == 0
}

// listItem is a pointer to an item that has fields of its own.
type listItem[T any] interface {
	*T
	settings() []setting
	validate() error
}

// decodeItems reads a list of exemptions or throttles. noun is what one of them is called.
func decodeItems[T any, P listItem[T]](d *decoder, items *[]T, e entry, noun string) error {
	if e.value.Type() == ast.NullType {
		return nil
	}
	list, ok := e.value.(*ast.SequenceNode)
	if !ok {
		return errorAt(e.line, "%s: expected a list, with - before each %s", e.name, noun)
	}
	for _, node := range list.Values {
		item := P(new(T))
		one := decoder{document: d.document, settings: item.settings(), lines: map[string]int{}}
		if err := one.decodeEntry(entry{line: lineOf(node), value: node}); err != nil {
			return err
		}
		if err := item.validate(); err != nil {
			return lineError{lineOf(node), err}
		}
		*items = append(*items, *item)
	}
	return nil
}

func (d *decoder) find(name string) (setting, bool) {
	i := slices.IndexFunc(d.settings, func(s setting) bool { return s.name == name })
	if i < 0 {
		return setting{}, false
	}
	return d.settings[i], true
}

// fieldsOf lists the names that may stand directly in a section.
func (d *decoder) fieldsOf(section string) []string {
	var names []string
	for _, s := range d.settings {
		if rest, ok := strings.CutPrefix(s.name, strings.TrimPrefix(section+".", ".")); ok {
			if name, _, _ := strings.Cut(rest, "."); !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// fieldName is as much of an unknown name as is shown: after a missing space, the rest is a value.
var fieldName = regexp.MustCompile(`^[\pL\pN\p{Zs}\p{Cf}_.-]{0,40}`)

func (d *decoder) unknownField(section, name string) error {
	problem := fmt.Sprintf("unknown field %+q", fieldName.FindString(name))
	if section != "" {
		problem += " in " + section
	}
	known := d.fieldsOf(section)
	if meant := nearest(name, known); meant != "" {
		return fmt.Errorf("%s: did you mean %s?", problem, meant)
	}
	return fmt.Errorf("%s: the fields here are %s", problem, strings.Join(known, ", "))
}
