// The timeline under a mouse or a finger.

const DRAG_FROM_PX = 4;

function followPointer(canvas, tip, view, currentModel, { show, zoom, pan, select, goTo }) {
  const plotPx = () => view.width - view.gutter;
  const nsPerPx = () => (view.to - view.from) / plotPx();
  let drag = null;

  function under({ offsetX, offsetY }, merged = false) {
    if (offsetX < view.gutter || offsetY < AXIS_PX) return -1;
    const model = currentModel();
    const [rows, columns] = merged ? [model.blockRows, model.blocks] : [model.rows, model.events];
    const ns = view.from + (offsetX - view.gutter) * nsPerPx();
    return indexAt(rows, columns, offsetY - AXIS_PX + view.scroll, ns, 3 * nsPerPx());
  }

  function describe(pointer) {
    const [model, event, block] = [currentModel(), under(pointer), under(pointer, true)];
    tip.hidden = event < 0 && block < 0;
    if (tip.hidden) return;
    if (event >= 0) {
      const op = model.op(event) !== model.name(event) && model.op(event);
      put(tip, h("strong", clipped(model.name(event), 200)),
        h("div.muted", duration(model.events.dur_ns[event]), op && ` · in ${clipped(op, 80)}`));
    } else {
      put(tip, h("strong", counted(model.blocks.count[block], "short event")), h("div.muted", duration(model.blocks.busy_ns[block])));
    }
    const left = Math.max(Math.min(pointer.offsetX + 12, view.width - tip.offsetWidth), 0);
    Object.assign(tip.style, { left: `${left}px`, top: `${pointer.offsetY + 18}px` });
  }

  canvas.addEventListener("pointerdown", (pointer) => {
    drag = { x: pointer.clientX, from: view.from, moved: false };
    canvas.setPointerCapture(pointer.pointerId);
  });
  canvas.addEventListener("pointermove", (pointer) => {
    if (!drag) return describe(pointer);
    drag.moved ||= Math.abs(pointer.clientX - drag.x) > DRAG_FROM_PX;
    tip.hidden = true;
    if (drag.moved) show(drag.from - (pointer.clientX - drag.x) * nsPerPx(), view.to - view.from);
  });
  canvas.addEventListener("pointerup", (pointer) => {
    if (drag && !drag.moved && under(pointer) >= 0) select(under(pointer));
    drag = null;
  });
  canvas.addEventListener("pointercancel", () => (drag = null));
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
  canvas.addEventListener("dblclick", (pointer) => goTo(under(pointer)));
  canvas.addEventListener("wheel", (wheel) => {
    const zooms = wheel.ctrlKey || wheel.metaKey;
    // A plain wheel is left to scroll the lanes and the page.
    if (!zooms && Math.abs(wheel.deltaX) <= Math.abs(wheel.deltaY)) return;
    wheel.preventDefault();
    tip.hidden = true;
    const share = Math.max(wheel.offsetX - view.gutter, 0) / plotPx();
    if (zooms) zoom(Math.exp(Math.max(Math.min(wheel.deltaY, 50), -50) / 100), share);
    else pan(wheel.deltaX / plotPx());
  }, { passive: false });
}
