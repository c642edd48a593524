package results

import (
	"cmp"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

const chartTitle = "respguard's cost as a multiple of the best peer's"

// The chart's layout in pixels. Its scale is logarithmic, so half and double look alike.
const (
	chartWidth, plotTop, lineHeight = 860, 84, 20
	axisX, pixelsPerDoubling        = 510, 64
	doublings                       = 3
)

const chartStyle = `<style>
svg{font:12px system-ui,sans-serif}
.page{fill:#fff}text{fill:#1f2328}.soft{fill:#59636e}line{stroke:#d1d9e0}.even{stroke:#59636e}
.better{fill:#0969da}.worse{fill:#bc4c00}circle{fill:#fff;stroke:#1f2328;stroke-width:1.5}
@media (prefers-color-scheme:dark){
.page{fill:#0d1117}text{fill:#f0f6fc}.soft{fill:#9198a1}line{stroke:#30363d}.even{stroke:#9198a1}
.better{fill:#4493f8}.worse{fill:#f0883e}circle{fill:#0d1117;stroke:#f0f6fc}}
</style>
`

func chartX(ratio float64) float64 {
	return axisX + pixelsPerDoubling*min(max(math.Log2(ratio), -doublings), doublings)
}

// bar is the comparison that a row's bar shows.
func (s standing) bar() Verdict {
	if s.parsing.Rival != "" {
		return s.parsing
	}
	return s.peer
}

// chart draws a bar for each row, best first.
func chart(ranking []standing) string {
	ranking = slices.SortedStableFunc(slices.Values(ranking), func(a, b standing) int {
		return cmp.Compare(a.bar().Value, b.bar().Value)
	})
	bottom := plotTop + lineHeight*len(ranking)
	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" role="img" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d">
<title>%s</title>
%s<rect class="page" width="100%%" height="100%%"/>
<text x="16" y="26" font-size="16" font-weight="600">%[3]s</text>
<text class="soft" x="16" y="46">Bars: against the best RESP proxy, or else HAProxy. Rings: against HAProxy where it is best. Left is cheaper; marks stop at the ends.</text>
`, chartWidth, bottom+16, html.EscapeString(chartTitle), chartStyle)
	for step := -doublings; step <= doublings; step++ {
		ratio, class := math.Exp2(float64(step)), ""
		if step == 0 {
			class = "even"
		}
		fmt.Fprintf(&b, `<line class="%s" x1="%.0f" x2="%.0[2]f" y1="%d" y2="%d"/><text class="soft" x="%.0[2]f" y="%[5]d" text-anchor="middle">%g×</text>`+"\n",
			class, chartX(ratio), plotTop-4, bottom, plotTop-10, ratio)
	}
	for i, s := range ranking {
		y, bar, class := plotTop+i*lineHeight, s.bar(), "better"
		if bar.Value > 1 {
			class = "worse"
		}
		x := chartX(bar.Value)
		fmt.Fprintf(&b, `<text x="16" y="%d">%s <tspan class="soft">%s</tspan></text>`, y+14, html.EscapeString(s.name()), s.metric.label())
		fmt.Fprintf(&b, `<rect class="%s" x="%.1f" y="%d" width="%.1f" height="12"/>`, class, min(x, axisX), y+4, max(math.Abs(x-axisX), 1))
		if s.peer.Rival != bar.Rival {
			fmt.Fprintf(&b, `<circle cx="%.1f" cy="%d" r="3.5"/>`, chartX(s.peer.Value), y+10)
		}
		fmt.Fprintf(&b, `<text x="%d" y="%d">%s <tspan class="soft">%s</tspan></text>`+"\n",
			axisX+doublings*pixelsPerDoubling+16, y+14, times(bar.Value), html.EscapeString(bar.Rival))
	}
	return b.String() + "</svg>\n"
}
