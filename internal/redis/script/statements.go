package script

import "github.com/yuin/gopher-lua/ast"

func (a *analysis) block(body []ast.Stmt) {
	mark := a.scope.enter()
	a.statements(body)
	a.scope.leave(mark)
}

func (a *analysis) statements(body []ast.Stmt) {
	a.depth++
	a.refused = a.refused || a.depth > MaxDepth
	for i := 0; i < len(body) && !a.refused; i++ {
		a.statement(body[i])
	}
	a.depth--
}

func (a *analysis) statement(statement ast.Stmt) {
	switch s := statement.(type) {
	case *ast.LocalAssignStmt:
		a.declareLocals(s)
	case *ast.AssignStmt:
		a.assign(s.Lhs, s.Rhs)
	case *ast.FuncDefStmt:
		a.defineFunction(s)
	case *ast.FuncCallStmt:
		a.expression(s.Expr)
	case *ast.DoBlockStmt:
		a.block(s.Stmts)
	case *ast.IfStmt:
		a.expression(s.Condition)
		a.conditional++
		a.block(s.Then)
		a.block(s.Else)
		a.conditional--
	case *ast.WhileStmt:
		a.expression(s.Condition)
		a.current.mayStop = true
		a.loop(nil, s.Stmts, nil)
	case *ast.RepeatStmt:
		a.current.mayStop = true
		a.loop(nil, s.Stmts, s.Condition)
	case *ast.NumberForStmt:
		a.numericFor(s)
	case *ast.GenericForStmt:
		header := a.expressions(s.Exprs)
		if len(header) != 1 || header[0].kind != iteratorValue {
			a.escape(header...)
			a.current.mayStop = true
		}
		a.loop(s.Names, s.Stmts, nil)
	case *ast.ReturnStmt:
		a.escape(a.expressions(s.Exprs)...)
		if a.current == &a.main {
			a.main.mayStop = true
		}
	case *ast.BreakStmt:
		a.refused = a.refused || a.loops == 0
	default:
		a.refused = true
	}
}

func (a *analysis) declareLocals(s *ast.LocalAssignStmt) {
	if isLocalFunction(s) {
		v, function := a.scope.declare(s.Names[0]), value{kind: functionValue, effects: &effects{}}
		if !a.reassigned[v.id] {
			v.value = function
		}
		a.function(function.effects, s.Exprs[0].(*ast.FunctionExpr))
		a.initialize(v, function)
		return
	}
	values := a.expressions(s.Exprs)
	for i, name := range s.Names {
		v := a.scope.declare(name)
		if len(values) > 0 {
			at := min(i, len(values)-1)
			a.initialize(v, values[at].result(i-at))
		}
	}
}

func (a *analysis) initialize(v *variable, initial value) {
	if a.reassigned[v.id] || initial.kind == iteratorValue {
		a.escape(initial)
		return
	}
	v.value = initial
}

func (a *analysis) assign(targets, values []ast.Expr) {
	for _, target := range targets {
		switch t := target.(type) {
		case *ast.AttrGetExpr:
			a.escape(a.single(t.Object), a.single(t.Key))
		case *ast.IdentExpr:
			if v := a.scope.visible[t.Value]; v != nil {
				a.reassigned[v.id] = true
			} else {
				a.giveUp()
			}
		}
	}
	a.escape(a.expressions(values)...)
}

func (a *analysis) defineFunction(s *ast.FuncDefStmt) {
	if s.Name.Func != nil {
		a.assign([]ast.Expr{s.Name.Func}, []ast.Expr{s.Func})
		return
	}
	a.escape(a.single(s.Name.Receiver))
	mark := a.scope.enter()
	a.scope.declare("self")
	a.escape(a.single(s.Func))
	a.scope.leave(mark)
}

func (a *analysis) numericFor(s *ast.NumberForStmt) {
	a.expression(s.Init)
	limit, step := a.single(s.Limit), number(1)
	if s.Step != nil {
		step = a.single(s.Step)
	}
	if limit.name == "math.huge" || step.kind != numberValue || step.number == 0 {
		a.current.mayStop = true
	}
	a.loop([]string{s.Name}, s.Stmts, nil)
}

// loop walks a loop's body, and the condition after it, which sees the body's locals.
func (a *analysis) loop(names []string, body []ast.Stmt, until ast.Expr) {
	mark := a.scope.enter()
	for _, name := range names {
		a.scope.declare(name)
	}
	a.conditional++
	a.loops++
	a.statements(body)
	if until != nil {
		a.expression(until)
	}
	a.loops--
	a.conditional--
	a.scope.leave(mark)
}

// function walks a function's body, and gathers into e what calling it may do.
func (a *analysis) function(e *effects, f *ast.FunctionExpr) {
	mark, outer, loops := a.scope.enter(), a.current, a.loops
	for _, name := range f.ParList.Names {
		a.scope.declare(name)
	}
	if f.ParList.HasVargs {
		a.scope.declare("arg") // Lua 5.1 declares it
	}
	a.current, a.loops, e.incomplete = e, 0, true
	a.conditional++
	a.statements(f.Stmts)
	a.conditional--
	a.current, a.loops, e.incomplete = outer, loops, false
	a.scope.leave(mark)
}
