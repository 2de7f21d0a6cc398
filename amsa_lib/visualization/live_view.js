// Replaces a widget's static output by the live widget, whenever that output is in a JupyterLab page.

function initialize({ model }) {
  const mountedElements = new WeakSet();

  async function mount() {
    const element = document.getElementById(model.get("element_id"));
    if (!element || mountedElements.has(element)) return;
    mountedElements.add(element);
    const manager = model.widget_manager;
    const widgetModel = await manager.get_model(model.get("widget_id"));
    const { luminoWidget } = await manager.create_view(widgetModel);
    if (!element.isConnected) {
      mountedElements.delete(element);
      return;
    }
    element.replaceChildren();
    luminoWidget.constructor.attach(luminoWidget, element);
  }

  const observer = new MutationObserver(mount);
  observer.observe(document.body, { childList: true, subtree: true });
  mount();
  return () => observer.disconnect();
}

export default { initialize };
