// Evaluated in a page. Lists the text that lies on other text or off the screen.
() => {
  const SLACK = 2; // px
  const root = [...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body;

  function intersection(a, b) {
    return {
      left: Math.max(a.left, b.left),
      top: Math.max(a.top, b.top),
      right: Math.min(a.right, b.right),
      bottom: Math.min(a.bottom, b.bottom),
    };
  }
  const hasArea = (box) => box.right - box.left > SLACK && box.bottom - box.top > SLACK;

  // What is left of a box inside the elements that scroll or hide their overflow.
  function clipped(box, node) {
    for (; node && node !== document.body; node = node.parentElement) {
      if (getComputedStyle(node).overflow !== "visible") {
        box = intersection(box, node.getBoundingClientRect());
      }
    }
    return box;
  }

  // Text may scroll under an opaque bar that is sticky or fixed.
  function layerOf(node) {
    for (; node; node = node.parentElement) {
      const { position, backgroundColor } = getComputedStyle(node);
      const isOpaque = backgroundColor.startsWith("rgb(");
      if (isOpaque && ["sticky", "fixed"].includes(position)) return node;
    }
    return null;
  }

  const texts = [];
  function add(node, text, box) {
    const shown = clipped(box, node);
    if (hasArea(shown) && node.checkVisibility({ visibilityProperty: true })) {
      texts.push({ node, text: text.trim().slice(0, 40), box: shown, layer: layerOf(node) });
    }
  }
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const { data, parentElement } = walker.currentNode;
    if (!data.trim()) continue;
    const range = document.createRange();
    range.selectNodeContents(walker.currentNode);
    for (const box of range.getClientRects()) add(parentElement, data, box);
  }
  for (const field of root.querySelectorAll("select, input:not([type=file])")) {
    add(field, `<${field.localName} ${field.id}>`, field.getBoundingClientRect());
  }

  const faults = [];
  texts.forEach(({ node, text, box, layer }, n) => {
    const isBeside = box.left < -SLACK || box.right > innerWidth + SLACK;
    const isBelow = root !== document.body && box.bottom > innerHeight + SLACK;
    if (isBeside || isBelow) faults.push(`"${text}" is off the screen`);
    for (const other of texts.slice(n + 1)) {
      const mayCollide = other.node !== node && other.layer === layer;
      if (mayCollide && hasArea(intersection(box, other.box))) {
        faults.push(`"${text}" lies on "${other.text}"`);
      }
    }
  });
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  return faults;
}
