// xterm.js writes `<style>` elements and `style` attributes, which the content security policy
// refuses. The policy does allow styles that a script sets through the CSS object model, so these two
// hooks send xterm's that way. Markup can still bring no style.

class AdoptedStyle extends HTMLElement {
  readonly #sheet = new CSSStyleSheet();

  override get textContent(): string {
    return "";
  }

  override set textContent(rules: string) {
    this.#sheet.replaceSync(rules);
  }

  connectedCallback(): void {
    document.adoptedStyleSheets.push(this.#sheet);
  }

  disconnectedCallback(): void {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((it) => it !== this.#sheet);
  }
}

customElements.define("adopted-style", AdoptedStyle);

const createElement = document.createElement.bind(document);
document.createElement = (name: string, options?: ElementCreationOptions) =>
  createElement(name === "style" ? "adopted-style" : name, options);

// It does this only to spans, for 24-bit colours.
HTMLSpanElement.prototype.setAttribute = function (name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
};
