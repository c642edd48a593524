package script

import (
	"math"

	"github.com/yuin/gopher-lua/ast"
)

// expressions walks a list, in which only the last may yield several values.
func (a *analysis) expressions(list []ast.Expr) []value {
	values := make([]value, len(list))
	for i, e := range list {
		values[i] = a.expression(e)
		if i < len(list)-1 {
			values[i] = values[i].result(0)
		}
	}
	return values
}

func (a *analysis) single(e ast.Expr) value { return a.expression(e).result(0) }

// expression walks e. The caller passes the result to escape, unless it follows or discards it.
func (a *analysis) expression(e ast.Expr) value {
	if a.depth >= MaxDepth {
		a.refused = true
		return value{}
	}
	a.depth++
	v := a.evaluate(e)
	a.depth--
	return v
}

func (a *analysis) evaluate(expression ast.Expr) value {
	switch e := expression.(type) {
	case *ast.StringExpr:
		return literal(e.Value)
	case *ast.NumberExpr:
		n, _ := parseNumber(e.Value)
		return number(n)
	case *ast.IdentExpr:
		if v := a.scope.visible[e.Value]; v != nil {
			return v.value
		}
		return a.global(e.Value)
	case *ast.AttrGetExpr:
		return a.field(a.single(e.Object), a.single(e.Key))
	case *ast.FuncCallExpr:
		if e.AdjustRet {
			return a.call(e).result(0)
		}
		return a.call(e)
	case *ast.FunctionExpr:
		function := value{kind: functionValue, effects: &effects{}}
		a.function(function.effects, e)
		return function
	case *ast.StringConcatOpExpr:
		return concatenate(a.single(e.Lhs), a.single(e.Rhs))
	case *ast.ArithmeticOpExpr:
		return a.arithmetic(a.single(e.Lhs), e.Operator, a.single(e.Rhs))
	case *ast.UnaryMinusOpExpr:
		return a.arithmetic(number(-1), "*", a.single(e.Expr))
	case *ast.LogicalOpExpr:
		return a.logical(e)
	case *ast.RelationalOpExpr:
		a.expression(e.Lhs)
		a.expression(e.Rhs)
	case *ast.UnaryNotOpExpr:
		a.expression(e.Expr)
	case *ast.UnaryLenOpExpr:
		a.expression(e.Expr)
	case *ast.TableExpr:
		for _, field := range e.Fields {
			if field.Key != nil {
				a.escape(a.single(field.Key))
			}
			a.escape(a.single(field.Value))
		}
	}
	return value{}
}

func (a *analysis) logical(e *ast.LogicalOpExpr) value {
	left := a.single(e.Lhs)
	a.escape(left)
	a.conditional++
	a.escape(a.single(e.Rhs))
	a.conditional--
	if e.Operator == "or" && left.word != nil { // Bind fails where the default would be used
		return left
	}
	return value{}
}

func (a *analysis) call(e *ast.FuncCallExpr) value {
	var callee value
	if e.Receiver != nil {
		a.escape(a.single(e.Receiver))
	} else {
		callee = a.single(e.Func)
	}
	const maxArguments = 250 // Lua has no registers for more
	a.refused = a.refused || len(e.Args) > maxArguments
	args := a.expressions(e.Args)
	if callee.kind == builtinValue {
		return a.callBuiltin(callee.name, args)
	}
	// An unknown callee has escaped before, so its effects are counted. But inside a function it
	// may be that function itself.
	if callee.kind != functionValue && a.current != &a.main {
		a.current.mayStop = true
	}
	a.escape(callee)
	a.escape(args...)
	return value{}
}

func (a *analysis) arithmetic(left value, operator string, right value) value {
	if left.kind != numberValue || right.kind != numberValue {
		return value{}
	}
	var n float64
	switch operator {
	case "+":
		n = left.number + right.number
	case "-":
		n = left.number - right.number
	case "*":
		n = left.number * right.number
	case "/":
		n = left.number / right.number
	default:
		return value{}
	}
	if n == 0 && math.Signbit(n) { // Lua 5.1 keeps one constant for 0 and -0, so a later 0 may be "-0"
		a.main.mayStop = true
	}
	return number(n)
}
