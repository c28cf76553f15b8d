package admin

func (s *server) gatewayRoutes() []route { return nil }
