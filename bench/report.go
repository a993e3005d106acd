//go:build linux

package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

func (r result) String() string {
	if r.Name == "" {
		return ""
	}
	figure := fmt.Sprintf("%.0f", r.Value)
	if r.Value < 20 {
		figure = fmt.Sprintf("%.1f", r.Value)
	}
	if r.Unit == perSecond {
		return figure + r.Unit
	}
	return figure + " " + r.Unit
}

func (r result) cpu() string {
	if r.CPU == 0 {
		return ""
	}
	return fmt.Sprintf("%.0f µs", r.CPU.Seconds()*1e6)
}

// beside returns stock's result for the same row, and how many times better r is. Both are zero if stock has none.
func (r result) beside(stock []result) (result, float64) {
	i := slices.IndexFunc(stock, func(s result) bool { return s.Name == r.Name })
	switch {
	case i < 0:
		return result{}, 0
	case r.Unit == perSecond:
		return stock[i], r.Value / stock[i].Value
	}
	return stock[i], stock[i].Value / r.Value
}

func table(stock, proa []result) string {
	var text strings.Builder
	text.WriteString("| Work | Stock | proa | Ratio | Stock's CPU | proa's CPU |\n|---|--:|--:|--:|--:|--:|\n")
	for _, r := range proa {
		other, ratio := r.beside(stock)
		fmt.Fprintf(&text, "| %s | %s | %s | %s | %s | %s |\n", r.Name, other, r, times(ratio), other.cpu(), r.cpu())
	}
	return text.String()
}

func times(ratio float64) string {
	if ratio == 0 {
		return ""
	}
	return fmt.Sprintf("%.1f×", ratio)
}

// draw returns a bar for each row. The line is stock, and a bar too long for the page is cut.
func draw(stock, proa []result) string {
	const left, perRatio, longest, pitch = 400, 20, 20, 22
	var svg strings.Builder
	height := pitch*len(proa) + 10
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="870" height="%d" font-family="sans-serif" font-size="12">`+"\n", height)
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	for i, r := range proa {
		_, ratio := r.beside(stock)
		y, width := pitch*(i+1), perRatio*min(ratio, longest)
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y, html.EscapeString(r.Name))
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.0f" height="15" fill="#2a7ab0"/>`, left, y-12, width)
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d">%s</text>`+"\n", left+width+6, y, times(ratio))
	}
	fmt.Fprintf(&svg, `<path d="M%d 4V%d" stroke="#c33"/>`+"\n</svg>\n", left+perRatio, height)
	return svg.String()
}
